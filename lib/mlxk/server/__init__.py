"""The HTTP front end of mlxk-serve, over the same operations as the filters."""
