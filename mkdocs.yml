# `make docs` builds the manual. Open site/index.html, or run `mkdocs serve` to have search too.
site_name: spanbert-jax
site_description: SpanBERT in JAX and Flax
use_directory_urls: false # So that the site can be read from a disk, without a server.

hooks:
  - manual/hooks.py
watch: [README.md, CHANGELOG.md, spanbert_jax]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Web fonts would be fetched from the network.
  palette:
    primary: indigo
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.sections
    - toc.follow
extra_css:
  - stylesheets/extra.css

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 4
      # These are the anchors that GitHub gives to headings, so links work in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences:
      preserve_tabs: true # Samples of tab-separated files need them.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_", "^__call__$", "!^from_document$"]
            heading_level: 3
            line_length: 80
            members_order: source
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            merge_init_into_class: true

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/pretrain.md
      - tutorials/tagger.md
      - tutorials/change-the-method.md
  - Guides:
      - Pre-train:
          - guides/pretraining.md
          - guides/corpora.md
          - guides/adapting.md
          - guides/published-models.md
          - guides/schedules.md
          - guides/pods.md
      - Fine-tune:
          - guides/finetuning.md
          - guides/few-labels.md
          - guides/labelling.md
          - guides/entities.md
          - guides/extraction.md
          - guides/relations.md
          - guides/classification.md
          - guides/question-answering.md
          - guides/coreference.md
          - guides/converting.md
      - Use a model:
          - guides/embeddings.md
          - guides/predicting.md
          - guides/distilling.md
          - guides/serving.md
      - Run experiments:
          - guides/comparing.md
          - guides/sweeps.md
          - guides/ablations.md
          - guides/callbacks.md
      - Change the method:
          - guides/masking-schemes.md
          - guides/losses.md
          - guides/architectures.md
          - guides/optimizers.md
          - guides/custom-tasks.md
  - Paper: paper.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/config.md
      - reference/formats.md
      - reference/work-directory.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/pretraining.md
      - benchmarks/ablations.md
      - benchmarks/adapting.md
      - benchmarks/finetuning.md
      - benchmarks/labelling.md
      - benchmarks/serving.md
  - Development: development.md
  - Changelog: changelog.md
