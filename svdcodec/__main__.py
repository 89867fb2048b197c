"""`python -m svdcodec` is `svdi`."""

from svdcodec.cli import main

raise SystemExit(main())
