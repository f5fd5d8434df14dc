"""Angel's own files: JSON networks and text models."""
