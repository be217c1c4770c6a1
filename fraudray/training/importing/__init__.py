"""From a team's own LightGBM or XGBoost file to a model folder that scores as the library does."""
