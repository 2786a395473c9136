"""One file a tool: a parser and the work it asks of `operations`."""
