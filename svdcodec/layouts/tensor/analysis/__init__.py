"""The decisions of the block encoder."""
