"""The journal and the workspace: the one lasting record of a sweep."""
