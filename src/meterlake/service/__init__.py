"""`meterlake serve`: submissions and readings in by HTTP, MQTT and Kafka; readings and figures out; control."""
