# For a cluster whose nodes have Ray but not the other packages:
#   ray job submit --working-dir . --runtime-env jobs/runtime_env.yaml -- python jobs/NAME.py ...
# Each node installs these once. With the image from cluster/Dockerfile, leave --runtime-env out.
# For a model with extras, add their packages with their versions from constraints.txt.
pip:
  - cryptography==51.0.1
  - duckdb==2.0.1
  - fsspec==2026.9.0
  - Jinja2==3.1.6
  - lightgbm==4.7.0
  - numba==0.68.1
  - numpy==2.4.6
  - optuna==5.1.0
  - pandas==2.3.3
  - pyarrow==27.0.0
  - pydantic==2.14.4
  - PyYAML==6.0.5
  - rich==15.0.0
  - scikit-learn==1.9.1
  - scipy==1.17.1
  - typer==0.30.1
  - xgboost==3.2.0
