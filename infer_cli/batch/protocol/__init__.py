"""Build requests and judge replies. Nothing here sends anything."""
