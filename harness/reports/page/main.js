// Puts the page together.

function drawPlace() {
  drawMatrix(place());
  drawDetail(place());
}

drawTargets();
drawChanges();
setUpMatrix();
setUpDetail();
drawCauses();
drawPlace();
// After Back, a browser puts its own idea of the controls' values into them.
for (const name of ["popstate", "hashchange", "pageshow"]) addEventListener(name, drawPlace);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search") || byId("detail").open) return;
  event.preventDefault();
  byId("search").focus();
});
