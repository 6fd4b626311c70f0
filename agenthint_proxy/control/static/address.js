// The chosen session is in the address, after the #, so that a link leads to it.

export const linkTo = (id) => `#${encodeURIComponent(id)}`;

export function chosenId() {
  const typed = location.hash.slice(1);
  try {
    return decodeURIComponent(typed);
  } catch {
    return typed; // a % that escapes nothing, as in #100%
  }
}

export const chooseByDefault = (id) => history.replaceState(null, "", linkTo(id));
