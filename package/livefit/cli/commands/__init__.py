"""The commands. Each is a public function of its own name."""
