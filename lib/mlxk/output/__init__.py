"""Records, and the human view of them."""
