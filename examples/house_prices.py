"""A formula on a data frame with a categorical column."""

import numpy as np
import pandas as pd

import jaxlsq

random = np.random.default_rng(0)
houses = pd.DataFrame(
    {
        "area": random.uniform(40, 200, 200),
        "age": random.integers(0, 80, 200),
        "district": random.choice(["centre", "harbour", "suburb"], 200),
    }
)
premium = houses.district.map({"centre": 0, "harbour": 40, "suburb": -60})
houses["price"] = 120 + 2.5 * houses.area - 0.8 * houses.age + premium + random.normal(0, 20, 200)

fit = jaxlsq.fit("price ~ area + age + district", houses)
print(fit)

house = {"area": 90, "age": 15, "district": "harbour"}
low, high = fit.interval(house, kind="prediction")
print(f"\n{house}: {fit.predict(house):.0f}, from {low:.0f} to {high:.0f}")
