"""Less precision: which nodes can bear float16, and which layers a quantiser has harmed."""
