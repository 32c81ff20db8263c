"""What one client may ask for. docs/gateway.md states the same figures."""

NESTING = 48
MESSAGES = 4096
INSTANCES = 32
TOP_LOGPROBS = 20
STOP_SEQUENCES = 16
STOP_LENGTH = 256
LOGIT_BIASES = 1024
TOOLS = 128
# Of one request for embeddings or a ranking. So many inputs go to the engine at a time.
INPUTS = 2048
INPUTS_A_TURN = 32
BATCH_BYTES = 8 * 2**20
# For requests that go to the engine as they came. Token ids and schemas are not counted as values.
VALUES = 32_768
CHOICES = 128
NATIVE_PROBABILITIES = 100
GRAMMAR_CHARACTERS = 64 * 1024
MEDIA_BYTES = 25 * 2**20
# The engine unpacks an image whole, however small its file.
IMAGE_PIXELS = 128 * 10**6
MEDIA_ADDRESSES = 16
SECONDS_TO_FETCH = 20.0
# The engine turns schemas into a grammar by recursion, through references and a pattern's groups too.
SCHEMA_BYTES = 256 * 1024
SCHEMA_REFERENCES = 512
SCHEMA_PATTERN_LENGTH = 1024
SCHEMA_NAME_LENGTH = 256
# References that allOf follows, one inside the other.
MERGES = 5
# One object with 200 optional properties, or as much in other ways.
GRAMMAR_WORK = 21_000
# The most that llama.cpp counts, and nests.
REPETITIONS = 2000
PATTERN_DEPTH = 98

HEADER_BYTES = 64 * 1024
SECONDS_TO_SEND = 30.0
SECONDS_TO_READ = 30.0

# Real text averages 3 to 5 characters a token. The engine needs about 36 bytes for each one that it tokenizes.
CHARACTERS_PER_TOKEN = 32
QUEUED_BYTES = 32 * 2**20


def body_bytes(context: int) -> int:
    return max(2**20, CHARACTERS_PER_TOKEN * context)


def queue_depth(concurrency: int) -> int:
    return max(64, 4 * concurrency)
