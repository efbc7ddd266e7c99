# building.py adds `nav`, from the links of docs/index.md.
site_name: dskv
site_description: A fast, exact speaker-verification back end
strict: true
theme:
  font: false
  icon:
    logo: lucide/audio-lines
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, navigation.prune, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
plugins: [search, offline]
extra:
  # Zensical fetches a script from the web unless the name of one here has "iframe-worker".
  polyfills: [assets/no-iframe-worker.js]
extra_css: [assets/style.css]
markdown_extensions:
  - def_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
