"""Label volumes on disk, and reading labels from other programs."""
