// What the reader has chosen is kept in the URL's fragment, so that it survives a reload and can be linked to.
// Its names are destination, explain and tap.

const read = () => new URLSearchParams(location.hash.slice(1));

// get returns null for what is not chosen.
export const get = (name) => read().get(name);

export function set(name, value) {
  const all = read();
  if (value === null) all.delete(name);
  else all.set(name, value);
  history.replaceState(null, "", all.size ? `#${all}` : location.pathname);
}
