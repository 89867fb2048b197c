"""Give the shared assertions pytest's detailed failure messages."""

import pytest

pytest.register_assert_rewrite("support")
