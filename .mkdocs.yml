site_name: pacbayes_pymc
theme: readthedocs
strict: true
nav:
  - Getting started: index.md
  - pac-bayes.md
  - Case studies:
      - case-schools.md
      - case-crime.md
      - case-trial.md
      - case-counts.md
      - case-smoking.md
      - case-dose.md
      - case-spending.md
  - Guides:
      - averaging.md
      - estimates.md
      - forecasts.md
      - models.md
      - checks.md
      - formulas.md
      - glm.md
      - tempering.md
      - certificates.md
      - audits.md
      - comparison.md
      - history.md
      - design.md
      - streams.md
      - estimators.md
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
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
