import jax

# Sharding is tested on virtual devices. Nothing else uses any but the first.
jax.config.update("jax_num_cpu_devices", 4)
