"""Brings the gateway into an engine's official image, with nothing built or published."""

BOOT_VARIABLE = "INFERSTACK_BOOT"
SOURCE_VARIABLE = "INFERSTACK_SOURCE"
