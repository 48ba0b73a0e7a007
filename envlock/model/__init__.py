"""The model holds the registries and plain types that every other part shares."""
