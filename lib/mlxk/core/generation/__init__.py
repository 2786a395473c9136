"""Generation apart from any engine: what is asked, and how tokens become an answer."""
