import json

import numpy as np

from runlens_stream import sanitize_event_data


def test_numpy_scalars_become_numbers():
    data = {
        "input_tokens": np.int64(12),
        "values": [np.uint8(3), np.float32(0.5), np.bool_(True), np.float16("nan"), np.array(7)],
        "day": np.datetime64("2026-01-02"),
    }
    assert json.dumps(sanitize_event_data(data)) == json.dumps(
        {"input_tokens": 12, "values": [3, 0.5, True, "NaN", 7], "day": "2026-01-02"}
    )
