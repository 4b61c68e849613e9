"""The beton file format.

fastood never imports ffcv, since that takes seconds and sets torch to one thread. `layout` states FFCV's four
records itself; the tests hold them to FFCV's, and read our files with its loader. We depart from FFCV 1.0.2
for these reasons, each with its test:

- Its writer hangs on a bad image, destroys the old file first, and writes other bytes each time. So our
  workers only decode, and one process writes and then renames (converters/test_folder.py).
- Its files are padded to whole pages, and have no place for a set's metadata. Ours have a catalog, and no
  padding of the last page (beton/test_reader.py).
- A cut or damaged file gives it wrong pixels. We check the size, a digest and checksums (the same file).
- An index out of range crashes it. We check the plan's range (data/test_batches.py).
- A broken JPEG gives it another image's pixels. We check the decoder's status and the image's size
  (beton/test_decoding.py).
- Its loader takes no custom order, hangs on an exception, leaks its thread, reuses a batch's memory and
  ignores the seed. So our own threads decode, and the kernel writes new memory (data/test_batches.py).
"""
