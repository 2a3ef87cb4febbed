"""Input past these limits is refused before anything is allocated for it."""

CONFIG_BYTES = 1 << 20
CONFIG_DEPTH = 32
CONFIG_VALUES = 200_000  # after YAML aliases are expanded
TENSOR_ELEMENTS = 1 << 31
TENSOR_RANK = 32
NUMBER_CHARACTERS = 1000
STREAM_STEPS = 100_000
FOLDER_DEPTH = 64
SAMPLES = 1_000_000
SAMPLE_FOLDER_DEPTH = 8
SWEEP_CASES = 20_000
