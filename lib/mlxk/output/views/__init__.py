"""How each command's records look to a person."""
