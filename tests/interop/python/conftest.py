"""Has pytest explain a failed assertion in the shared modules too."""

import pytest

pytest.register_assert_rewrite("kafka_scenarios", "kafka_support")
