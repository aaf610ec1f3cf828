"""The demo's storefront: two pages that use only the script and its rows."""
