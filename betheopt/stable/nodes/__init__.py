"""Node families. Each answers the protocol of `protocol.Node`."""
