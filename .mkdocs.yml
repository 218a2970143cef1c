site_name: pacbayes_pymc
theme: readthedocs
strict: true
nav:
  - Getting started: index.md
  - pac-bayes.md
  - Estimate an effect: [estimates.md, case-smoking.md, case-dose.md]
  - Compare models:
      [averaging.md, models.md, checks.md, comparison.md, tempering.md, estimators.md, case-counts.md]
  - Forecast: [forecasts.md, streams.md, case-spending.md]
  - Guarantee a predictor: [certificates.md, audits.md, case-schools.md]
  - Borrow from history: [history.md, case-trial.md]
  - Select variables: [formulas.md, glm.md, case-crime.md]
  - design.md
  - Reference:
      - api.md
      - theory.md
      - glossary.md
      - limits.md
      - changelog.md
      - benchmarks.md
      - papers.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
