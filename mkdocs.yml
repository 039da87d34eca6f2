site_name: ocbjax
site_description: Off-policy evaluation and learning for contextual bandits, in JAX
strict: true
use_directory_urls: false  # so that pages open from a folder; search needs `mkdocs serve`
exclude_docs: tools/
watch: [README.md, notebooks, ocbjax]
hooks: [docs/tools/hooks.py]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # fonts would come from the network
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - pymdownx.highlight: {pygments_lang_class: true, default_lang: text}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/tools/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # a class's docstring describes its constructor
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            inherited_members: true
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/evaluate.md
      - guides/learn.md
      - guides/candidates.md
      - guides/slates.md
      - guides/recommenders.md
      - guides/studies.md
      - guides/serving.md
      - saving.md
      - guides/scale.md
      - guides/extending.md
  - Certificates: certificates.md
  - Notebooks:
      - notebooks/1-certified-policy.md
      - notebooks/2-your-own-objective.md
      - notebooks/3-which-bound.md
      - notebooks/4-large-catalogue.md
      - notebooks/5-blob.md
      - notebooks/6-comparing-estimators.md
      - notebooks/7-messy-table.md
      - notebooks/8-candidates-and-slates.md
  - Reference:
      - reference/choosing.md
      - Data:
          - reference/files.md
          - reference/command-line.md
          - reference/peers.md
          - reference/saved-files.md
      - Evaluating:
          - reference/estimators.md
          - reference/verdicts.md
          - reference/many-actions.md
          - reference/slates.md
      - Learning:
          - reference/learners.md
          - reference/pac-bayes.md
          - reference/objectives.md
          - reference/scale.md
      - Recommending:
          - reference/recommenders.md
          - reference/indexes.md
          - reference/blob.md
      - reference/upgrading.md
      - reference/thesis.md
      - API:
          - ocbjax: reference/api/ocbjax.md
          - datasets: reference/api/datasets.md
          - distributions: reference/api/distributions.md
          - dro: reference/api/dro.md
          - environments: reference/api/environments.md
          - estimators: reference/api/estimators.md
          - gradients: reference/api/gradients.md
          - intervals: reference/api/intervals.md
          - io: reference/api/io.md
          - metrics: reference/api/metrics.md
          - models: reference/api/models.md
          - objectives: reference/api/objectives.md
          - organic: reference/api/organic.md
          - pac_bayes: reference/api/pac_bayes.md
          - plots: reference/api/plots.md
          - policies: reference/api/policies.md
          - retrieval: reference/api/retrieval.md
          - spaces: reference/api/spaces.md
          - weights: reference/api/weights.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks-verdicts.md
      - benchmarks-trees.md
      - benchmarks-estimators.md
      - benchmarks-structured.md
      - benchmarks-multilabel.md
      - benchmarks-pac-bayes.md
      - benchmarks-catalogues.md
      - benchmarks-indexes.md
      - benchmarks-blob.md
      - benchmarks-files.md
  - Architecture: architecture.md
