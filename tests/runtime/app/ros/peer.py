"""Another node: it publishes a camera, and answers each line of JSON on stdin with one on stdout.

{"encoding": ...} sets what the camera sends, {"set": [name, value]} sets a parameter of damenet,
and any line is answered with the last image and diagnostics that were heard.
"""

import array
import json
import sys
import threading

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

PICTURE = (np.random.default_rng(0).integers(-3, 4, (64, 96, 1)) + np.array([120, 80, 40])).astype(
    np.uint8
)
heard, camera = {}, {"encoding": "rgb8", "frames": 0}


def send_image():
    camera["frames"] += 1
    image = Image(height=64, width=96, encoding=camera["encoding"], step=288)
    image.header.frame_id, image.header.stamp.sec = f"lens {camera['frames']}", camera["frames"]
    image.data = array.array("B", PICTURE.tobytes())
    publisher.publish(image)
    calibration.publish(CameraInfo(header=image.header, width=96))


def hear_image(image):
    pixels = np.frombuffer(image.data, np.uint8).reshape(PICTURE.shape)
    heard["image"] = {
        "header": [image.header.frame_id, image.header.stamp.sec],
        "encoding": image.encoding,
        "colour": np.median(pixels[:, 48:], (0, 1)).tolist(),
        "left_is_same": np.array_equal(pixels[:, :16], PICTURE[:, :16]),
        "same": np.array_equal(pixels, PICTURE),
    }


def hear_diagnostics(message):
    (status,) = message.status
    values = {pair.key: pair.value for pair in status.values}
    heard["status"] = values | {"level": ord(status.level), "message": status.message}


def set_parameter(name, value):
    request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
    client.wait_for_service()
    while True:  # an answer is lost if the service has not yet discovered its client
        done, future = threading.Event(), client.call_async(request)
        future.add_done_callback(lambda _, done=done: done.set())
        if done.wait(2):
            (result,) = future.result().results
            return {"successful": result.successful, "reason": result.reason}


if __name__ == "__main__":
    rclpy.init()
    node = rclpy.create_node("peer")
    publisher = node.create_publisher(Image, "/camera/image_raw", qos_profile_sensor_data)
    node.create_subscription(Image, "/image_restored", hear_image, 1)
    calibration = node.create_publisher(CameraInfo, "/camera/camera_info", qos_profile_sensor_data)
    node.create_subscription(
        CameraInfo, "/camera_info", lambda m: heard.update(info={"width": m.width}), 1
    )
    node.create_subscription(DiagnosticArray, "/diagnostics", hear_diagnostics, 1)
    client = node.create_client(SetParameters, "/damenet/set_parameters")
    node.create_timer(0.1, send_image)
    threading.Thread(target=rclpy.spin, args=(node,), daemon=True).start()
    for line in sys.stdin:
        order = json.loads(line)
        answer = set_parameter(*order.pop("set")) if "set" in order else {}
        camera |= order
        print(json.dumps({"image": {}, "status": {}, "info": {}} | heard | answer), flush=True)
