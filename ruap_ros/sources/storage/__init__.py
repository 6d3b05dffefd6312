"""One file of a bag, in any storage format, as topics and serialized messages."""
