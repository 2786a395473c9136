"""Files and folders: atomic writes, copies, hashes and free space."""
