"""Reading, writing and staging the clips of a store."""
