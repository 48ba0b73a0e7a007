"""These modules compare nodes with each other. Only `envlock fleet` loads them."""
