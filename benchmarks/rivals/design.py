"""The Sparkov columns that the rivals read, the features that each builds in its own way, and their trees."""

TIME, CARD, ID = "trans_date_trans_time", "cc_num", "trans_num"
READ = [ID, TIME, CARD, "amt", "category", "gender", "city_pop", "dob"]
KINDS = [
    *("entertainment", "food_dining", "gas_transport", "grocery_net", "grocery_pos", "health_fitness", "home"),
    *("kids_pets", "misc_net", "misc_pos", "personal_care", "shopping_net", "shopping_pos", "travel"),
]
DUSK, DAWN = 22, 4
# A window holds a card's rows from so many hours back, and none from the row's own second.
HOURS, SHORT_HOURS, MEAN_HOURS = (1, 24, 48, 168, 720), (24, 48), (24, 48, 168, 720)
LAGS = (1, 2, 3)
FEATURES = [
    *("amt", "hour", "weekday", "age", "kind", "is_male", "city_pop", "amt_to_month", "day_to_month"),
    *(f"{name}_{hours}h" for name in ("spent", "count") for hours in HOURS),
    *(f"{name}_{hours}h" for name in ("largest", "at_night") for hours in SHORT_HOURS),
    *(f"mean_{hours}h" for hours in MEAN_HOURS),
    *(f"{name}_{lag}_back" for name in ("amt", "seconds", "kind") for lag in LAGS),
]
TREES = 400
SETTINGS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.06, "feature_fraction": 0.8, "verbosity": -1}
SETTINGS |= {"lambda_l2": 5, "max_delta_step": 2, "min_sum_hessian_in_leaf": 0.5}
