// Depthwise convolution or pooling as a kernel of its own.

KERNEL(WindowParams, 128, 4) {
  const bool active = thread_index() < p.items;
  int item = !active ? 0 : p.backwards ? p.items - 1 - thread_index() : thread_index();
  const int channel = take(item, p.vectors) * WindowEpilogue::kVector;
  const int x = take(item, p.tiles_x) * Window::kTileX;
  const int y = take(item, p.tiles_y) * Window::kTileY;
  let_next_kernel_launch();
  WindowTile<Window, WindowEpilogue> tile(p, channel);
  wait_for_inputs();
  if (!active) return;
  tile.run(item, y, x, [&](int, int, const auto& row, const auto& results) {
    store_results<WindowEpilogue>(p.io, row, channel, results);
  });
}
