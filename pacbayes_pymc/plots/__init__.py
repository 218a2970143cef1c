"""Pictures of results. Each function takes a matplotlib `ax`, and returns it."""
