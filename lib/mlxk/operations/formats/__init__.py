"""Reads the document formats that need a library. They are imported only when one is met."""
