site_name: capzoo
site_description: A PyTorch Lightning model zoo for image captioning
strict: true
use_directory_urls: false  # so that the pages also open from disk
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight, toc.integrate]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.details
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors that GitHub makes

plugins:
  - search:
      separator: '[\s\-.]+'  # so that keep_case finds --data.keep_case
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warnings: false}

nav:
  - Overview: index.md
  - Quick start: quick-start.md
  - Start here:
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - How-to:
      - Caption a folder: captioning.md
      - Caption a large library: libraries.md
      - Use a vision-language model: vision-language-models.md
      - See the attention: attention.md
      - Fine-tune on your photos: finetuning.md
      - Load a dataset: data.md
      - Train: training.md
      - Use Lightning's features: lightning.md
      - Train on GPUs and clusters: distributed.md
      - Test and decode: evaluation.md
      - Make a results table: tables.md
      - Export to ONNX: onnx.md
      - Import a checkpoint: importing.md
      - Add your own model: models/your-own.md
      - Troubleshoot: troubleshooting.md
      - Contribute: contributing.md
  - Reference:
      - Commands: commands.md
      - Pretrained models: zoo.md
      - The default model, general: general.md
      - The small model, everyday: everyday.md
      - Stored models and registries: registry.md
      - Configuration: configuration.md
      - Backbones and the cache: features.md
      - Scoring: scoring.md
      - Python: python.md
      - Changelog: changelog.md
      - The architectures:
          - models/show-and-tell.md
          - models/sca-cnn.md
          - models/up-down.md
          - models/aoanet.md
          - models/glied.md
          - models/meshed-memory.md
          - models/xlan.md
          - models/x-transformer.md
          - models/position-aware-transformer.md
  - Explanation:
      - Architecture: architecture.md
      - Ablations: ablations.md
      - Speed: speed.md
