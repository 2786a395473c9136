"""Models kept loaded for a server: which may be asked for, which stay, and the engine's thread."""
