import pytest

collect_ignore = ["record.py"]
pytest.register_assert_rewrite("released.comparing")
