site_name: fraudray
site_dir: build/site
use_directory_urls: false  # so that the site opens from a folder too
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
  navigation_depth: 2
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/your-table.md
      - how-to/train.md
      - how-to/own-features.md
      - how-to/lookups.md
      - how-to/nightly.md
      - how-to/fix-a-night.md
      - how-to/backfill.md
      - how-to/review-alerts.md
      - how-to/evaluate.md
      - how-to/backtest.md
      - how-to/challenger.md
      - how-to/retrain.md
      - how-to/ray-jobs.md
      - how-to/kubernetes.md
      - how-to/gpus.md
      - how-to/sizing.md
      - how-to/own-model.md
      - how-to/plugin.md
  - Reference:
      - Commands: reference/commands.md
      - Spec keys: reference/spec-keys.md
      - reference/python.md
      - reference/files.md
      - reference/input.md
      - reference/labels.md
      - reference/lookups.md
      - reference/corrections.md
      - reference/checks.md
      - reference/init.md
      - reference/features.md
      - reference/models.md
      - reference/neural.md
      - reference/attention.md
      - reference/imported-models.md
      - reference/tuning.md
      - reference/registry.md
      - reference/output.md
      - reference/alerts.md
      - reference/policy.md
      - reference/audit.md
      - reference/evaluation.md
      - reference/runs.md
      - reference/clusters.md
      - reference/privacy.md
  - Design:
      - design/architecture.md
      - design/training.md
      - results.md
      - design/papers.md
      - development.md
