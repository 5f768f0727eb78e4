"""A stand-in for spurctld that answers as the real one does, on a clock that can be hurried or stepped."""
