"""The operator: it observes the cluster, plans (purely) and applies the differences."""
