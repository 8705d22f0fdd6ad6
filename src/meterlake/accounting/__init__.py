"""From points to what people account for: objects, energy trees, tenants, cost and carbon."""
