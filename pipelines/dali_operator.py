"""augpipe's operators in a DALI pipeline of your own: python dali_operator.py CLASS_FOLDERS [gpu]"""

import sys

from nvidia.dali import fn, pipeline_def, types

import augpipe

folder, on_gpu = sys.argv[1], sys.argv[2:] == ["gpu"]


@pipeline_def(batch_size=32, num_threads=4, device_id=0 if on_gpu else None, seed=0)
def training():
    files, labels = fn.readers.file(file_root=folder, random_shuffle=True)
    images = fn.decoders.image_random_crop(files, device="mixed" if on_gpu else "cpu")
    images = fn.resize(images, size=[224, 224])
    images = augpipe.augment(images, "default")
    images = augpipe.sample_pairing(images)
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, mean=[120.0], std=[60.0]), labels


images, labels = training().run()
print("A batch of", list(images.as_tensor().shape()))
