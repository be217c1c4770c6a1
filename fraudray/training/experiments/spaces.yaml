# What `tune` searches for each model. A file for --space has the form of one entry.
lightgbm:
  learning_rate: {low: 0.03, high: 0.2, log: true}
  num_leaves: {low: 7, high: 127, log: true}
  min_data_in_leaf: {low: 5, high: 500, log: true}
  lambda_l2: {low: 1.0, high: 200.0, log: true}
  feature_fraction: {low: 0.15, high: 0.8}
  cat_smooth: {low: 5.0, high: 300.0, log: true}
  extra_trees: [false, true]
xgboost:
  learning_rate: {low: 0.03, high: 0.2, log: true}
  max_depth: {low: 3, high: 10}
  min_child_weight: {low: 0.1, high: 20.0, log: true}
  reg_lambda: {low: 1.0, high: 200.0, log: true}
  colsample_bytree: {low: 0.15, high: 0.8}
  subsample: {low: 0.5, high: 1.0}
logistic:
  C: {low: 0.001, high: 100.0, log: true}
svm: &svm
  C: {low: 0.1, high: 100.0, log: true}
  gamma_scale: {low: 0.03, high: 3.0, log: true}
svm-ensemble: *svm
decision-tree:
  max_depth: {low: 3, high: 24}
  min_samples_leaf: {low: 2, high: 200, log: true}
random-forest:
  max_depth: {low: 6, high: 32}
  min_samples_leaf: {low: 1, high: 30, log: true}
adaboost:
  trees: {low: 30, high: 300, log: true}
  learning_rate: {low: 0.1, high: 1.0, log: true}
  max_depth: {low: 1, high: 4}
ngboost:
  learning_rate: {low: 0.01, high: 0.2, log: true}
  max_depth: {low: 2, high: 6}
  min_samples_leaf: {low: 5, high: 200, log: true}
  col_sample: {low: 0.2, high: 0.8}
mlp: &dense
  learning_rate: {low: 0.0005, high: 0.01, log: true}
  l2: {low: 0.000001, high: 0.001, log: true}
  dropout: {low: 0.0, high: 0.4}
  dense_layers: {low: 1, high: 3}
  dense_units: [64, 128, 256]
tabnet:
  learning_rate: {low: 0.005, high: 0.05, log: true}
  n_d: [8, 16, 32, 64]
  n_steps: {low: 2, high: 6}
  gamma: {low: 1.0, high: 2.0}
  lambda_sparse: {low: 0.000001, high: 0.01, log: true}
lstm:
  learning_rate: {low: 0.0005, high: 0.01, log: true}
  l2: {low: 0.000001, high: 0.001, log: true}
  units: [32, 48, 64, 128]
  steps: [4, 8, 16]
clst:
  <<: *dense
  units: [32, 48, 64, 128]
  filters: [8, 16, 32, 64]
  kernel_size: [2, 3, 5]
attention:
  learning_rate: {low: 0.001, high: 0.006, log: true}
  l2: {low: 0.00001, high: 0.001, log: true}
  dropout: {low: 0.0, high: 0.4}
  feature_dropout: {low: 0.1, high: 0.6}
  units: [16, 32, 64]
  neighbours: [4, 8]
gan-bert:
  learning_rate: {low: 0.0002, high: 0.003, log: true}
  l2: {low: 0.00001, high: 0.001, log: true}
  r_syn: {low: 0.1, high: 5.0, log: true}
  tokens: [4, 8, 16]
