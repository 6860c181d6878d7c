// Depthwise convolution or pooling as a kernel of its own.

KERNEL(WindowParams, 128, 4) {
  const bool active = thread_index() < p.items;
  int item = !active ? 0 : p.backwards ? p.items - 1 - thread_index() : thread_index();
  const int channel = take(item, p.vectors) * WindowEpilogue::kVector;
  using Tile = WindowTile<Window, WindowEpilogue>;
  const int across = take(item, p.tiles_x);
  const int x = across / Tile::kSpacing * Tile::kSpacing * Window::kTileX + across % Tile::kSpacing;
  const int y = take(item, p.tiles_y) * Window::kTileY;
  let_next_kernel_launch();
  Tile tile(p, channel);
  wait_for_inputs();
  if (!active || (Tile::kSpacing > 1 && x >= p.output.x)) return;
  tile.run(item, y, x, [&](int, int, const auto& row, const auto& results) {
    store_results<WindowEpilogue>(p.io, row, channel, results);
  });
}
