"""The queue that wakes workers."""
