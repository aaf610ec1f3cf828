// Starts Swagger UI on the service's OpenAPI document.

/** The service's address as the browser sees it, with any path prefix that a proxy adds. */
const serviceUrl = new URL(".", location.href).href.replace(/\/$/, "");

/** With an admin key, the document's examples name an item of the catalogue. */
async function showDocument(key) {
  const failure = document.querySelector("#failure");
  try {
    const headers = key ? { Authorization: `Bearer ${key}` } : {};
    const response = await fetch("openapi.json", { headers });
    if (!response.ok) throw new Error(`The status was ${response.status}.`);
    const described = { ...(await response.json()), servers: [{ url: serviceUrl }] };
    ui.specActions.updateSpec(JSON.stringify(described));
    failure.hidden = true;
  } catch (error) {
    failure.hidden = false;
    throw error;
  }
}

const authorize = (original) => (schemes) => {
  showDocument(schemes.key?.value);
  return original(schemes);
};

const ui = SwaggerUIBundle({
  dom_id: "main",
  deepLinking: true,
  validatorUrl: null,
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize } } } })],
});
showDocument();
